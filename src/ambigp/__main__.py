"""`python -m ambigp`."""

from ambigp.cli import main

main()
