"""The sizes past which a file is refused. docs/files.md states them."""

MIB = 1 << 20

ROW_BYTES = 16 * MIB  # a CSV row, and so each of its fields; a JSON record
COLUMNS = 5000
UNPACKED_BYTES = 100 << 30
UNPACKED_RATIO = 500  # deflate itself stops near 1030, and tables rarely pass 50
UNPACKED_ALLOWANCE = 256 * MIB  # so little that the ratio does not matter
ARCHIVE_DEPTH = 3
ARCHIVE_MEMBERS = 100_000
WORKBOOK_BYTES = 256 * MIB  # what is held in memory: the distinct texts of an xlsx, and all of another workbook
