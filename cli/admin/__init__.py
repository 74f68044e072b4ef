"""The parts of `parleymq admin`: its language, its commands, its output and its shell."""
