"""Named data sets: thin readers over the path that users' own tables take."""
