# The BUILD.bazel that is linked in takes the place of this file.
