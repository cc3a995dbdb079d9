"""The dataset plugin for a file or directory that the user supplies."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from recbench import Loaded, Tabular


class Files(Tabular):
    """A file of ratings, events or sequences, or a directory or archive with one or a train/test split."""

    name = "file"
    revision = 3
    reads_paths = True

    path: Annotated[Path, Field(description="the file, directory or archive")]
    layout: Annotated[
        Literal["auto", "table", "sequences", "adjacency"],
        Field(description="sequences and adjacency have a line for each user, in time order or in none"),
    ] = "auto"
    separator: Annotated[
        Literal["comma", "semicolon", "tab", "space", "pipe", "::"] | None,
        Field(description="detected from the first rows if not set"),
    ] = None
    encoding: Annotated[
        str | None, Field(description="for text that is not UTF-8, UTF-16 or Western European: cp1251")
    ] = None
    sheet: Annotated[str | None, Field(description="the sheet of a workbook that has several")] = None
    user_attributes: Annotated[Path | None, Field(description="a file with one row per user")] = None
    item_attributes: Annotated[Path | None, Field(description="the catalogue, with one row per item")] = None

    @classmethod
    def example(cls, directory: Path) -> dict[str, Any]:
        (directory / "ratings.csv").write_text("user,item,rating\nann,007,4\nann,7,0\nbo,7,5\n", "utf-8")
        return {"path": directory / "ratings.csv"}

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        return parameter == "encoding" or super().is_publishable(parameter, value)

    def load(self) -> Loaded:
        from recbench.data.reading import read_path

        return read_path(
            self.path,
            layout=self.layout,
            sheet=self.sheet,
            separator=self.separator,
            encoding=self.encoding,
            user_attributes=self.user_attributes,
            item_attributes=self.item_attributes,
            **self.get_read_options(),
        )
