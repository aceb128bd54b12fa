"""`python -m zoo`, which is how torchrun starts the command."""

from zoo.cli import main

if __name__ == "__main__":
    main()
