"""Results that people read: tables, the comparison of records, and the report's page."""
