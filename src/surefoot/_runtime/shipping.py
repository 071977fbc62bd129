"""The user's own Python files, for a node of a Ray cluster that may not have them."""

import os
import shutil
import sys
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from surefoot import user_code


class UserFiles(NamedTuple):
    """The files that this process has imported: no data, and no installed package."""

    digests: dict[Path, bytes]
    import_path: list[Path]
    working_folder: Path

    @classmethod
    def of_this_process(cls) -> Self:
        installed = *user_code.installed_folders(), str(Path(user_code.__file__).parent) + os.sep
        digests, roots = {}, [Path(entry).resolve() for entry in sys.path]
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            is_installed = file.startswith(installed)
            # What is used of the main script is pickled whole.
            if file.endswith(".py") and not is_installed and name != "__main__":
                path = Path(file).resolve()
                digests[path] = _digest(path)
                if path.name == "__init__.py" and "." not in name:
                    roots.append(path.parents[1])  # an editable install may not be on the path
        used = [root for root in roots if any(path.is_relative_to(root) for path in digests)]
        return cls(
            {k: v for k, v in digests.items() if v},
            list(dict.fromkeys(used)),
            user_code.working_folder(),
        )

    def copy_to(self, folder: Path) -> None:
        """Under their whole paths, for Ray to upload as its `working_dir`."""
        for path in self.digests:
            _under(folder, path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, _under(folder, path))

    def activate(self) -> None:
        """In a worker. The very same files are used in place, with any data beside them."""
        folders, uploaded = [self.working_folder, *self.import_path], Path.cwd()
        if not all(_digest(path) == digest for path, digest in self.digests.items()):
            folders = [_under(uploaded, folder) for folder in folders]
            copies = {path: _under(uploaded, path) for path in self.digests}
            user_code.shipped_files |= {k: copy for k, copy in copies.items() if copy.exists()}
        if folders[0].is_dir():
            os.chdir(folders[0])
        sys.path[:0] = map(str, folders[1:])


def _under(folder: Path, path: Path) -> Path:
    return folder / path.relative_to(path.anchor)


def _digest(path: Path) -> bytes:
    return sha256(path.read_bytes()).digest() if path.is_file() else b""
