"""The suffixes and fixed byte sequences of XDF. Importing them loads no kernel."""

SUFFIXES = (".xdf", ".xdfz", ".xdf.gz")
MAGIC = b"XDF:"
BOUNDARY_MARK = bytes.fromhex("43a546dccbf5410fb30ed5467383cbe4")
