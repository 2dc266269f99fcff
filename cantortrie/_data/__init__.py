"""Reading arrays and frames into checked columns, and the exact values that those hold."""
