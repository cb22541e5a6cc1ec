"""Users' data: tables, with their features and votes; tools' exports; tagged text; images."""
