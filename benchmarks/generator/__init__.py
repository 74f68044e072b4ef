"""Loads of frames that were encoded beforehand, so that the broker is what is measured."""
