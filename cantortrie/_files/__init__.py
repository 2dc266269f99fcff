"""Reading text files, workbooks and Parquet into typed columns.

`read` turns a file into `Cells`, whose header `cells` finds, and `columns` gives each its type.
"""
