"""``python -m daskpca`` is the ``daskpca`` command."""

from daskpca.cli import main

if __name__ == "__main__":
    main(prog_name="daskpca")
