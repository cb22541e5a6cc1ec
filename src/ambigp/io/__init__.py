"""Users' data: tables, and the features and votes in them; and images."""
