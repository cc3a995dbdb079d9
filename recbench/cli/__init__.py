"""The `recbench` command. Commands import the API when they run, so that `--help` is instant."""

try:
    import atexit
    import gc
    import logging
    import os
    import sys
    from typing import Any

    import click

    from recbench.cli import (
        accuracy,
        auditing,
        authoring,
        caching,
        catalogue,
        gating,
        publishing,
        running,
        scanning,
        stored,
        tables,
        tuning,
    )
    from recbench.cli.encoding import configure_output_encoding
    from recbench.cli.interrupts import INTERRUPTED_EXIT_STATUS, run_with_interrupt_handler
    from recbench.errors import InputError
    from recbench.execution import accelerate
except KeyboardInterrupt:  # the SIGINT handler is not installed yet
    raise SystemExit(130) from None


class _CommandGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's entry point. To leave the signal handlers unchanged, call `main` instead."""
        os.environ[accelerate.THREAD_VARIABLE] = "1"  # before NumPy loads, as macOS 14 and older require
        # The collections at shutdown would otherwise traverse every imported module.
        atexit.register(gc.freeze)
        return run_with_interrupt_handler(lambda: self.main(*args, **kwargs))

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand with logging to stderr, and convert expected exceptions to exit statuses."""
        # At the default threshold, garbage collection takes a quarter of the time to import or read records.
        gc.set_threshold(50_000)
        configure_output_encoding()
        log_handler = logging.StreamHandler(sys.stderr)
        log = logging.getLogger("recbench")
        log.addHandler(log_handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            raise SystemExit(INTERRUPTED_EXIT_STATUS) from None
        finally:
            log.removeHandler(log_handler)


@click.group(
    "recbench",
    cls=_CommandGroup,
    commands=[
        running.run,
        scanning.scan,
        auditing.audit,
        gating.gate,
        accuracy.evaluate,
        tuning.tune,
        accuracy.data,
        stored.results,
        stored.board,
        stored.export,
        tables.table,
        stored.plot,
        caching.cache,
        publishing.publish,
        publishing.verify,
        catalogue.list_plugins,
        catalogue.show,
        authoring.new,
        authoring.check,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="recbench-adversarial")
def main() -> None:
    """Measure how easily recommender systems can be manipulated. Start with: recbench run

    A selector names a plugin, as NAME or NAME:key=value,key=value. The exit status is 0 on success, 1 if a
    trial or a check failed, 2 for invalid input, 3 if an audit or a gate is inconclusive, and 130 after
    Ctrl-C.
    """
