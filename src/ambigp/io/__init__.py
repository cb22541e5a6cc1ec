"""Users' files: tables, votes and images."""
