"""Plain text: figures with units, tables, and the one form that every answer takes."""
