"""hold, release, retry, kill and prune."""

from __future__ import annotations

from jobdeck.console.cli.call import Call, Parser, checked, warn
from jobdeck.console.describe import receipt_lines
from jobdeck.console.errors import NOT_ALL_SUCCEEDED
from jobdeck.console.text import plural
from jobdeck.drivers.units import parse_duration, parse_size


def _shared_options(parser: Parser) -> None:
    parser.add_selector_argument()
    parser.add_argument("--dry-run", action="store_true", help="only say what would happen")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def _grace_option(parser: Parser) -> None:
    parser.add_argument(
        "--grace",
        type=checked(parse_duration),
        default=10.0,
        metavar="D",
        help="time between TERM and KILL (10s)",
    )


def hold_options(parser: Parser) -> None:
    _shared_options(parser)
    parser.add_argument("--evict", action="store_true", help="end running jobs, to start afresh on release")
    _grace_option(parser)
    parser.examples("hold 12", "hold batch=nightly state=queued")


def hold(call: Call) -> int:
    return _act(call, "hold", loses_work=call.args.evict, evict=call.args.evict, grace=call.args.grace)


def release_options(parser: Parser) -> None:
    _shared_options(parser)
    parser.examples("release state=held,frozen")


def release(call: Call) -> int:
    return _act(call, "release", loses_work=False)


def retry_options(parser: Parser) -> None:
    _shared_options(parser)
    parser.add_argument("--force", action="store_true", help="also jobs that succeeded")
    parser.add_argument("--may-run-twice", action="store_true", help="also jobs whose node is out of reach")
    parser.add_argument("--memory", type=checked(parse_size), metavar="SIZE", help="a new memory limit")
    parser.add_argument("--avoid", action="append", default=[], metavar="NODE", help="not on this node")
    parser.examples("retry cause=memory --memory 16G", "retry batch=nightly state=failed")


def retry(call: Call) -> int:
    options = {key: getattr(call.args, key) for key in ("force", "may_run_twice", "memory", "avoid")}
    return _act(call, "retry", loses_work=True, **options)


def kill_options(parser: Parser) -> None:
    _shared_options(parser)
    parser.add_argument("--force", action="store_true", help="KILL at once")
    _grace_option(parser)
    parser.examples("kill last", "kill 10-20 --grace 1m --yes")


def kill(call: Call) -> int:
    return _act(call, "kill", loses_work=True, force=call.args.force, grace=call.args.grace)


def prune_options(parser: Parser) -> None:
    _shared_options(parser)
    parser.add_argument(
        "--files", action="store_true", help="also the work folders that jobdeck made for them"
    )
    parser.add_argument(
        "--force", action="store_true", help="remove records even where the node is out of reach"
    )
    parser.examples("prune state=succeeded", "prune 'batch=nightly@*' --files --yes")


def prune(call: Call) -> int:
    return _act(call, "prune", loses_work=True, files=call.args.files, force=call.args.force)


def _act(call: Call, action: str, loses_work: bool, **options: object) -> int:
    args = call.args
    op, request = ("prune", options) if action == "prune" else ("act", {"action": action, **options})
    selector = args.selector
    if loses_work and call.interactive and not args.yes and not args.dry_run:
        preview = call.ask(op, selector=selector, dry_run=True, **request)
        selector = [preview["targets"]]  # what was shown is what is touched
        if preview["changed"] > 1:
            for line in receipt_lines(preview):
                warn(line)
            if not call.confirm(f"{action.capitalize()} {plural(preview['changed'], 'job')}?"):
                warn("nothing was changed")
                return NOT_ALL_SUCCEEDED
    receipt = call.ask(op, selector=selector, dry_run=args.dry_run, **request)
    call.print_result(receipt, *receipt_lines(receipt))
    return NOT_ALL_SUCCEEDED if receipt["refused"] or receipt["pending"] else 0
