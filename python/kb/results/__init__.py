"""Results that people read: tables, the comparison of records, and the report's page.

The commands `kb compare` and `kb report` are public, and no name in here is.
"""
