"""Input validation: detects inputs that can be scored but were probably misinterpreted.

The checks use counts that are sampled from each scene and summed over a run, and do no I/O. Files,
arrays and the viewer all go through the rules in `validator`.
"""
