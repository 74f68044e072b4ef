"""The entry point. It imports nothing at the top, so that an early Ctrl-C prints no traceback."""


def main() -> None:
    try:
        from .group import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
