"""The public function `publish`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from recbench.analysis.results import ResultsBuilder
from recbench.errors import InputError, create_unknown_name_error
from recbench.planning.suite import ensure_list
from recbench.publishing.directory import pack_archive, write_directory
from recbench.publishing.manifest import (
    LAYOUTS,
    MANIFEST,
    README,
    Layout,
    Manifest,
    read_manifest,
    validate_links,
)
from recbench.publishing.records import (
    drop_repeated_targets,
    find_checksum_mismatches,
    format_published_line,
    merge_records,
)
from recbench.publishing.redaction import DISCLOSURES, Disclosure, list_redacted_categories, redact_record
from recbench.publishing.repository import RecordFileIndex, render_repository_files, write_repository
from recbench.publishing.site import SiteInfo, render_site_files
from recbench.publishing.summaries import SummaryUpdater
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.registry import Registry
from recbench.storage.decoder import HeaderDecoder
from recbench.storage.header import RecordHeader
from recbench.storage.record_files import iterate_archive_lines, parse_record
from recbench.storage.spool import RecordSpool, create_spool
from recbench.storage.staleness import drop_stale_records, warn_about_stale_records
from recbench.storage.store import ResultStore

log = logging.getLogger(__name__)

DEFAULT_TITLE = "recbench leaderboards"


def publish(
    sources: str | Path | Sequence[str | Path],
    to: str | Path,
    *,
    layout: Layout | None = None,
    title: str | None = None,
    note: str | None = None,
    links: Mapping[str, str] | None = None,
    replace: bool = False,
    drop_stale: bool = False,
    include: Disclosure | Sequence[Disclosure] = (),
    plugins: PluginFiles = (),
) -> Path:
    """Merge results directories, or published ones, into records, boards and a site.

    The defaults of `title`, `note` and `links` are those of `to`. If `to` is new, they are those of the first
    source that has the `repository` layout.

    Args:
        sources: The directories to merge.
        to: The output directory. It may be one of `sources`.
        layout: `site` writes the whole site. `repository` is for version control, and writes only record
            files that two branches can merge, a README and its figures. The default is the layout of `to`,
            or `site` if it is new.
        title: The site's title.
        note: Text for the footer of each page.
        links: Further URLs for the navigation, by their text. Each is an HTTP URL, or is relative to `to`.
        replace: Allow dropping trials that are in `to` but not in `sources`.
        drop_stale: Drop the records whose protocol, or a plugin's revision, is not the installed one.
        include: The categories of private data to publish: `arguments`, `failure-text` or `user-ids`.
        plugins: Plugin files, whose revisions are compared with the records'.

    Returns:
        The path of the site's `index.html`, or of `README.md` in the `repository` layout.

    Raises:
        InputError: A source is damaged, two sources disagree, or trials or other files would be lost.
    """
    disclosures = ensure_list(include)
    for disclosure in set(disclosures) - set(DISCLOSURES):
        raise create_unknown_name_error("value of include", str(disclosure), DISCLOSURES)
    validate_links(links or {}, "links")
    output_directory, source_directories = Path(to), list(map(Path, ensure_list(sources)))
    existing_manifest = _find_manifest(output_directory)
    is_repository = _resolve_layout(layout, existing_manifest, output_directory) == "repository"
    default = _find_default_site_info(existing_manifest, source_directories)
    site = SiteInfo(
        title or default.title,
        default.note if note is None else note,
        default.links if links is None else links,
    )
    registry, builder, published_records = discover_plugins(plugins), ResultsBuilder(), list[RecordHeader]()

    def add_published_line(record_json: bytes) -> bytes:
        line = format_published_line(record_json)
        # Render from the serialised records, so that `verify` gets identical files from them.
        header = builder.add_json(line, "A published record")
        assert header is not None  # the spool has decoded the same content
        published_records.append(header)
        return line

    with create_spool() as spool:
        source_records = []
        for source in source_directories:
            is_in_place = existing_manifest is not None and source.resolve() == output_directory.resolve()
            _validate_source(source, allow_missing_records=is_in_place and is_repository and replace)
            source_records += _read_public_records(source, is_in_place, disclosures, registry, spool)
        if existing_manifest and not replace:
            _validate_nothing_is_lost(
                output_directory, existing_manifest, source_records, registry, drop_stale=drop_stale
            )
        if drop_stale:
            source_count, source_records = len(source_records), drop_stale_records(source_records, registry)
            log.info(
                "%s stale records of the sources are left out.", f"{source_count - len(source_records):,}"
            )
        file_index = RecordFileIndex(output_directory)
        records = merge_records(source_records, spool.read_json, file_index.get_rank)
        if not records:
            problem = "There are no trials to publish" + " that are not stale" * drop_stale
            raise InputError(f"{problem}. Pass the --out directory of a run as a source.")
        _log_notices(records, registry)
        if is_repository:
            reused_names, archive = file_index.pack_records(records, spool.read_json)
            for record in records:
                add_published_line(spool.read_json(record))
        else:
            archive = pack_archive(map(add_published_line, map(spool.read_json, records)), len(records))
    del source_records, records, spool, file_index  # the table can reuse their memory
    results = builder.build_table(published_records)
    if is_repository:
        files = render_repository_files(published_records, results, site)
        write_repository(output_directory, archive, reused_names, files)
        return output_directory / README
    write_directory(
        output_directory, archive, render_site_files(published_records, results, site), existing_manifest
    )
    return output_directory / "index.html"


def _find_manifest(directory: Path) -> Manifest | None:
    return read_manifest(directory) if (directory / MANIFEST).exists() else None


def _resolve_layout(layout: Layout | None, manifest: Manifest | None, output_directory: Path) -> Layout:
    if layout is None:
        return manifest.layout if manifest else "site"
    if layout not in LAYOUTS:
        raise create_unknown_name_error("layout", str(layout), LAYOUTS)
    if manifest and manifest.layout != layout:
        raise InputError(
            f"{output_directory} has the {manifest.layout} layout. For layout={layout}, publish it to "
            "another directory."
        )
    return layout


def _find_default_site_info(manifest: Manifest | None, sources: list[Path]) -> SiteInfo:
    """Return the settings in `manifest`, or else those of the first source in the `repository` layout."""
    source_manifests = filter(None, map(_find_manifest, sources))
    manifest = manifest or next((item for item in source_manifests if item.layout == "repository"), None)
    return SiteInfo.from_manifest(manifest) if manifest else SiteInfo(DEFAULT_TITLE, "")


def _log_notices(records: list[RecordHeader], registry: Registry) -> None:
    for dataset in sorted({record.dataset for record in records}):
        if len({record.versions["dataset"] for record in records if record.dataset == dataset}) > 1:
            log.warning(
                "%s names different data in different trials. Each version gets separate boards.", dataset
            )
    warn_about_stale_records(records, registry)
    if redacted_categories := list_redacted_categories(records):
        options = " ".join(f"--include {category}" for category in redacted_categories)
        log.info("Text that may be private is hidden. To publish it, add %s.", options)


def _read_public_records(
    source: Path,
    is_in_place: bool,
    include: Collection[Disclosure],
    registry: Registry,
    spool: RecordSpool,
) -> list[RecordHeader]:
    """Add the redacted records of `source` to `spool`, and return their headers."""
    decoder, summaries = HeaderDecoder(), SummaryUpdater(registry)
    original_records, redacted_records = list[RecordHeader](), list[RecordHeader]()

    def add_record(content: bytes, location: str) -> RecordHeader | None:
        """Spool the redacted record, and return the header of the original."""
        if (record := parse_record(content, location)) is None:
            return None
        # Private data in the output directory was disclosed by an earlier `include`, which format 1 lacked.
        is_disclosed = is_in_place and record.format > 1 and record.code_hash is None
        redacted = redact_record(record, DISCLOSURES if is_disclosed else include, registry)
        # In place, a new summary would rewrite record files that are under version control.
        if (
            header := spool.add_record(redacted if is_in_place else summaries.update_record(redacted))
        ) is None:
            return None
        original = decoder.decode_header(content, location, len(redacted_records))
        assert original is not None  # `parse_record` has accepted the same content
        original_records.append(original)
        redacted_records.append(header)
        return original

    current_records = ResultStore(source).parse_records(add_record)
    if is_in_place:
        # A record in `trials` hides a published one with its key. Merging must see both, to keep the latter.
        keys = {record.key for record in current_records}
        positions = {record.position for record in current_records}
        current_records += [
            record
            for record in original_records
            if record.status == "ok" and record.key in keys and record.position not in positions
        ]
    return [redacted_records[record.position] for record in drop_repeated_targets(current_records)]


def _validate_source(directory: Path, *, allow_missing_records: bool) -> None:
    """Raise InputError for an edited or truncated published directory, which would get new checksums."""
    if (manifest := _find_manifest(directory)) is None:
        return
    line_count, is_modified = 0, False
    for line in iterate_archive_lines(directory):
        line_count += 1
        is_modified = is_modified or any(find_checksum_mismatches([line]))
    message = f"The records in {directory} are not as they were published"
    if is_modified:
        raise InputError(f"{message}. Restore them.")
    if line_count < manifest.trials and not allow_missing_records:
        remedy = ", or publish that directory onto itself with --replace" * (manifest.layout == "repository")
        raise InputError(f"{message}: there are {line_count:,} of {manifest.trials:,}. Restore them{remedy}.")


def _validate_nothing_is_lost(
    directory: Path,
    manifest: Manifest,
    source_records: list[RecordHeader],
    registry: Registry,
    *,
    drop_stale: bool,
) -> None:
    """Raise InputError if `source_records` lack a trial of `directory` that `drop_stale` does not drop."""
    keys, trial_ids = {record.key for record in source_records}, {record.trial for record in source_records}
    lines = ResultStore(directory).iterate_archived_records(HeaderDecoder().decode_header, skip_damaged=True)
    published = [header for _, header in lines]
    required_records = drop_repeated_targets(published)
    if drop_stale:
        required_records = drop_stale_records(required_records, registry)
    lost_count = max(0, manifest.trials - len(published)) + sum(
        record.key not in keys and (record.status == "ok" or record.trial not in trial_ids)
        for record in required_records
    )
    if lost_count:
        raise InputError(
            f"{directory} has {lost_count:,} trials that the sources lack or replace. To keep them, pass it "
            "as a source too, and keep new results in another directory. To drop them, add --replace, or "
            "--drop-stale if they are stale."
        )
