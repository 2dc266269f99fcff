"""The reports of `compare` and `explore`, as text, HTML and JSON.

`compare` and `explore` each turn a result into one list of blocks, which `blocks` renders as text
or as HTML. To add a line or a section to both forms, yield one more block. `json` names its keys
explicitly, since programs depend on them.
"""
