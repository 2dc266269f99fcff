"""The command line. `main` parses the arguments, and each command has its own module."""
