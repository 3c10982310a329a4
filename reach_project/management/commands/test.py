from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from reach_project.configuration.offline import OfflineHome
from reach_project.configuration.reading import read_file
from reach_project.management.base import OperatorCommand
from reach_project.policy_tests import cases, reports, running
from registry.adapters.base import BadConfig


class Command(OperatorCommand):
    help = (
        "Check a configuration, and calls against their expected decisions. It needs no database, secret or system. "
        "Exits 1 if a test fails, and 2 if a file is wrong."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("config", type=Path, metavar="CONFIG", help="a file, or a folder of files")
        parser.add_argument(
            "tests",
            type=Path,
            nargs="*",
            metavar="TESTS",
            help="files of tests, or folders of *.test.yaml; by default those beside CONFIG",
        )
        parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        if options["junit"] and options["junit"].suffix.lower() in (".yaml", ".yml", ".json", ".lock"):
            raise CommandError(f"--junit would overwrite {options['junit']}. Name an XML file.", returncode=2)
        try:
            home = OfflineHome(read_file(options["config"]))
            found = running.run(home, cases.read_suites(options["tests"] or cases.beside(options["config"])))
        except BadConfig as error:
            # Or CI would show the report of an earlier run.
            wrong = reports.Result(options["config"], "", "the files are valid", str(error).splitlines(), "error")
            _write_junit(options["junit"], [wrong])
            raise CommandError(str(error), returncode=2) from None
        _write_junit(options["junit"], found.results)
        if not found.results:
            self.stdout.write("The configuration is valid. It has no tests.")
            return

        failed = [result for result in found.results if result.failure]
        lines = []
        for result in failed:
            lines += [f"FAILED {result.file}: {result.place}: {result.title}"]
            lines += [*(f"  {line}" for line in result.failure), ""]
        if untouched := [pk for pk in home.grants if pk not in found.touched]:
            lines.append("Grants that no test touches:")
            lines += [f"  {home.describe(pk)}" for pk in untouched]
        lines.append(f"{len(found.results) - len(failed):,} passed, {len(failed):,} failed.")
        self.warn([reports.printable(warning) for warning in dict.fromkeys(found.warnings)])
        self.stdout.write("\n".join(map(reports.printable, lines)))
        if failed:
            self.stdout.flush()
            raise CommandError("Not every expectation holds.")


def _write_junit(path: Path | None, results: list[reports.Result]) -> None:
    if path is None:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(reports.junit(results))
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.", returncode=2) from None
