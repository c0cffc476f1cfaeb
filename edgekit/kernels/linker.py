"""Links one self-contained ELF object into an image.

LLVM's own loader can place code and its constants too far apart for their offsets, and then aborts.
"""

import io

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from edgekit.kernels.image import Image

_IS_LOADED = 2
_X86_RELATIVE = (2, 4)
_ARM_PAGE = 275
_ARM_BRANCH = (282, 283)
_ARM_OFFSET_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""For an addition, then for loads of 1 to 16 bytes."""


def link(object_code: bytes) -> Image:
    elf, code, starts = ELFFile(io.BytesIO(object_code)), bytearray(), {}
    sections = list(elf.iter_sections())
    for index, section in enumerate(sections):
        if section["sh_flags"] & _IS_LOADED and section.name != ".eh_frame":
            code += bytes(-len(code) % max(section["sh_addralign"], 1))
            starts[index] = len(code)
            code += section.data()
    (table,) = (section for section in sections if isinstance(section, SymbolTableSection))
    symbols = list(table.iter_symbols())

    def address(number: int) -> int:
        return int(starts[symbols[number]["st_shndx"]] + symbols[number]["st_value"])

    for section in sections:
        if isinstance(section, RelocationSection) and section["sh_info"] in starts:
            for entry in section.iter_relocations():
                place = starts[section["sh_info"]] + entry["r_offset"]
                bits = _relocation(
                    entry["r_info_type"], place, address(entry["r_info_sym"]) + entry["r_addend"]
                )
                word = int.from_bytes(code[place : place + 4], "little") | bits % 2**32
                code[place : place + 4] = word.to_bytes(4, "little")
    functions = {
        s.name: address(number) for number, s in enumerate(symbols) if s["st_info"]["type"] == "STT_FUNC"
    }
    return Image(bytes(code), functions)


def _relocation(kind: int, place: int, target: int) -> int:
    """The bits to set in the four bytes at `place`."""
    if kind in _X86_RELATIVE:
        return target - place
    if kind == _ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        return pages % 4 << 29 | (pages >> 2) % 2**19 << 5
    if kind in _ARM_BRANCH:
        return (target - place >> 2) % 2**26
    return target % 4096 >> _ARM_OFFSET_SHIFTS[kind] << 10
