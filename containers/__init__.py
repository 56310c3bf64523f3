"""What sequence data is and where it lies. The names in `__all__` are the public interface."""

from containers.container import Container
from containers.errors import DataError
from containers.formats import open_store
from containers.index_map import SequenceIndexMap
from containers.schema import Field
from containers.store import Store
from containers.writing.writer import Writer

__all__ = ["Container", "DataError", "Field", "SequenceIndexMap", "Store", "Writer", "open_store"]
