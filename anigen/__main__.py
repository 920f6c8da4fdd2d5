from anigen.commands.runner import dispatch


def main() -> None:
    dispatch("anigen", {name: f"anigen.commands.{name}" for name in ("train", "sample", "evaluate", "tags")})


if __name__ == "__main__":
    main()
