"""Each writer creates tables whose data files are hard links to the seed files."""
