"""Reading text files, workbooks and Parquet into typed columns.

`read` turns a file into `Cells`, and `cells` finds their header and gives each column its type.
"""
