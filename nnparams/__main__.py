"""The `nnparams` command."""

import argparse
import os
import signal
import sys
from pathlib import Path

import nnparams
from nnparams import dtypes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nnparams", description="Make a neural network's parameters.")
    parser.add_argument("--version", action="version", version=nnparams.__version__)
    summary = "write a Hugging Face model with random weights, of any size, in little memory"
    command = parser.add_subparsers(required=True).add_parser("checkpoint", help=summary, description=summary)
    command.add_argument("config", type=Path, help="a config.json, or its folder")
    command.add_argument("folder", type=Path, help="where the weights and a copy of the config go")
    command.add_argument("--seed", type=int, default=0, help="default: 0")
    command.add_argument(
        "--dtype", type=str.lower, choices=dtypes.NAMES, help="default: the config's, or float32"
    )
    command.add_argument("--max-shard-size", default="5GB", metavar="SIZE", help="default: 5GB")
    return parser


def main() -> None:
    options = _parser().parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # some architectures would fetch a backbone
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        from nnparams.interop.transformers import checkpoint

        print(f"Wrote a {checkpoint(**vars(options))} to {options.folder}")
    except (ImportError, OSError, TypeError, ValueError) as error:
        sys.exit(f"nnparams: {error}")
    except KeyboardInterrupt:
        sys.exit("nnparams: interrupted")


if __name__ == "__main__":
    main()
