"""The methods that ambigp is compared with."""
