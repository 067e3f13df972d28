"""Starts `neoctl`. A command is short, so it spends as little as it can on looking for garbage."""

import gc


def start() -> None:
    gc.set_threshold(100_000)
    from neoctl.main import main

    try:
        main()
    finally:
        gc.freeze()  # or leaving would search everything once more


if __name__ == "__main__":
    start()
