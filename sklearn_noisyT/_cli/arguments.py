"""The arguments of the commands."""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from .._audit.dataset import DEFAULT_HOST, DEFAULT_PORT, LIMITS, REVIEW_SIZE

_EPILOG = f"""\
examples:
  noisyt audit photos/ --out audit
  noisyt audit tickets.xlsx --text-column message --label-column topic --out audit
  noisyt audit embeddings.npy labels.npy --out audit
  noisyt audit photos/ --out audit --max-error 0.02 --verified audit/review.csv

limits:
{textwrap.fill(LIMITS, initial_indent="  ", subsequent_indent="  ")}
"""


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def add_audit_command(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="find the confused classes and the wrong labels in a data set",
        description="Estimate the label noise in a data set, and write report.html, the labels\n"
        "to use, the likeliest errors, and the next rows to check.",
        usage="%(prog)s INPUT [LABELS] --out DIR [options]",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_audit_arguments(parser, needs_out=True)


def add_review_command(commands: Any) -> None:
    parser = commands.add_parser(
        "review",
        help="check labels on a live page, until they are certified",
        description="Serve a page on which people check the labels of an audit's folder.\n"
        "Given data instead, audit it first, as noisyt audit does.",
        usage="%(prog)s FOLDER [options]\n       %(prog)s INPUT [LABELS] [--out DIR] [options]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_server_arguments(parser)
    _add_audit_arguments(parser, needs_out=False)
    parser.set_defaults(defaults=vars(parser.parse_args(["INPUT"])))


def add_demo_command(commands: Any) -> None:
    parser = commands.add_parser(
        "demo", help="corrupt the labels of the digits set, and recover the matrix"
    )
    parser.add_argument("--review", action="store_true", help="clean them on the live page instead")
    _add_server_arguments(parser)


def _add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the live page").add_argument
    add(
        "--host", default=DEFAULT_HOST, help="0.0.0.0 lets other machines join (default: only this)"
    )
    add("--port", metavar="N", type=int, help=f"default: {DEFAULT_PORT}, or else a free one")
    add("--no-browser", action="store_true", help="only print the address")


def _add_audit_arguments(parser: argparse.ArgumentParser, *, needs_out: bool) -> None:
    add = parser.add_argument
    add(
        "data",
        metavar="INPUT",
        type=_path,
        help="embeddings (.npy, .npz, .pt, .safetensors), a table (.csv, .tsv, .json, .jsonl or "
        ".manifest, each also as .gz; .xlsx; .parquet), a folder of Parquet or of splits, a saved "
        "Hugging Face data set, or a folder of images with a subfolder for each class",
    )
    add(
        "labels",
        metavar="LABELS",
        type=_path,
        nargs="?",
        help="if INPUT holds only features: an array, a table, or a .txt file with a label a line",
    )
    add("--out", metavar="DIR", type=_path, required=needs_out, help="the folder for the results")
    add("--overwrite", action="store_true", help="replace results that are edited or of other data")
    add(
        "--seed",
        dest="random_state",
        metavar="N",
        type=int,
        default=0,
        help="the random seed (default: 0)",
    )

    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add = parser.add_argument_group("checking labels").add_argument
    add(
        "--max-error",
        metavar="SHARE",
        type=float,
        help="choose the rows to check so as to prove that at most this share is wrong, as 0.02",
    )
    add(
        "--verified",
        metavar="FILE",
        type=_path,
        help="review.csv with answers, Label Studio's export, or a table of row or id, and "
        "true_label; repeatable",
        **repeatable,
    )
    add(
        "--review-size",
        metavar="N",
        type=int,
        help=f"the most rows to check in review.csv (default: {REVIEW_SIZE}, or a quarter of all)",
    )

    add = parser.add_argument_group("columns of a table, or arrays of a file").add_argument
    add(
        "--label-column",
        metavar="NAME",
        help="the labels (default: label, class or target); repeat it for a 0/1 column a tag",
        **repeatable,
    )
    add("--tag-separator", metavar="TEXT", help="what joins several tags in a cell, such as '|'")
    add("--text-column", metavar="NAME", help="the text to embed and to show")
    add("--image-column", metavar="NAME", help="the paths of images to embed and to show")
    add("--id-column", metavar="NAME", help="what identifies a row, and joins LABELS to INPUT")
    add("--source-column", metavar="NAME", help="each row's annotator, vendor or batch")
    add("--group-column", metavar="NAME", help="rows that belong together, as a patient's do")
    add("--split-column", metavar="NAME", help="train or test; only people change test labels")
    add(
        "--prediction-column",
        metavar="NAME",
        help="a model's predicted classes, to be scored on the true ones; repeatable",
        **repeatable,
    )
    add("--feature-column", metavar="NAME", help="use only this; repeatable", **repeatable)
    add(
        "--ignore-column",
        metavar="NAME",
        help="neither use nor show this; repeatable",
        **repeatable,
    )
    add("--unlabeled", metavar="VALUE", help="a label that means 'none'; repeatable", **repeatable)
    add("--exact-labels", action="store_true", help="keep a and A apart, and a|b one class")
    add("--sheet", metavar="NAME", help="the sheet (default: the first that has the columns)")
    add("--encoding", metavar="NAME", help="for text that is not UTF-8, UTF-16 or Windows-1252")

    add = parser.add_argument_group("embedding of images and text").add_argument
    add("--model", metavar="NAME", help="a model on the Hugging Face Hub, or its folder")
    add("--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps")
    add(
        "--save-embeddings",
        metavar="FILE",
        type=_path,
        help="keep the embeddings in this .npy file, and resume from it",
    )
