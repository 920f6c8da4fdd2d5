"""The same as `anigen train`. Try --help."""

from anigen.commands.runner import run

if __name__ == "__main__":
    run("anigen.commands.train")
