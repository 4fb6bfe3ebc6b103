"""`python -m isareg` is the `isareg` command."""

from isareg.cli import main

if __name__ == "__main__":
    main()
