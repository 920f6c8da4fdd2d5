from anigen.commands.cli.runner import dispatch

_COMMANDS = "pack", "crop", "clips", "tag", "inspect", "detector", "rank", "prune", "find", "retag", "unpack"


def main() -> None:
    dispatch(
        "python -m data_prep",
        {name: f"data_prep.commands.{name}" for name in _COMMANDS},
    )


if __name__ == "__main__":
    main()
