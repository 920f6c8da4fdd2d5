from anigen.commands.runner import dispatch


def main() -> None:
    dispatch("python -m data_prep", {"pack": "data_prep.pack"})


if __name__ == "__main__":
    main()
