"""Readers of delimited text, workbooks, Parquet and statistical packages' files."""
