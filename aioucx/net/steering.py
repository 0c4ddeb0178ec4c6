"""The program by which Linux gives each datagram to the right socket of a shared port.

Each worker there has a *tag* from 1 to 255, which is the first byte of its connection ids and of
its cookies. The kernel knows a socket by its index in the port's group instead.
"""

import array
import socket
import struct
from collections.abc import Sequence

from aioucx.wire import datagrams

KIND_AT, ID_AT, COOKIE_AT = 3, 8, datagrams.HEADER_SIZE  # offsets in a datagram
NO_TAG = 0

_SO_ATTACH_REUSEPORT_CBPF = 51
_INSTRUCTION = struct.Struct("HBBI")  # code, how many to skip if true and if false, operand
_PROGRAM = struct.Struct("HP")  # length, address
_LOAD_BYTE, _LOAD_WORD, _MODULO, _SKIP, _IF_EQUAL, _RETURN = 0x30, 0x20, 0x94, 0x05, 0x15, 0x06

Instruction = tuple[int, int, int, int]


def tag_of(datagram: bytearray) -> int:
    """The tag that the program goes by. A HELLO has none."""
    if datagram[KIND_AT] == datagrams.HELLO:
        return NO_TAG
    if datagram[KIND_AT] == datagrams.CONFIRM:
        return datagram[COOKIE_AT] if len(datagram) > COOKIE_AT else NO_TAG
    return datagram[ID_AT]


def steer(sock: socket.socket, members: Sequence[int], listeners: Sequence[int]) -> None:
    """Give the program to a socket's group, whose tags are `members` in the order of their indexes.

    What has no member's tag is spread over the listeners, by the random bytes of its id.
    """
    by_tag = _choose([(tag, index) for index, tag in enumerate(members)])
    takers = [members.index(tag) for tag in listeners or members]
    attach(
        sock,
        [
            (_LOAD_BYTE, 0, 0, KIND_AT),
            (_IF_EQUAL, 0, 1, datagrams.HELLO),
            (_SKIP, 0, 0, 4 + len(by_tag)),
            (_IF_EQUAL, 0, 2, datagrams.CONFIRM),
            (_LOAD_BYTE, 0, 0, COOKIE_AT),
            (_SKIP, 0, 0, 1),
            (_LOAD_BYTE, 0, 0, ID_AT),
            *by_tag,
            (_LOAD_WORD, 0, 0, ID_AT + 4),
            (_MODULO, 0, 0, len(takers)),
            *_choose(list(enumerate(takers))),
            (_RETURN, 0, 0, 0),
        ],
    )


def is_supported() -> bool:
    """A kernel that runs such programs refuses an empty one. gVisor takes any, and ignores it."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return _takes(trial, [(_RETURN, 0, 0, 0)]) and not _takes(trial, [])


def attach(sock: socket.socket, program: Sequence[Instruction]) -> None:
    code = array.array("B", b"".join(_INSTRUCTION.pack(*each) for each in program))
    option = _PROGRAM.pack(len(program), code.buffer_info()[0])
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, option)


def _takes(sock: socket.socket, program: Sequence[Instruction]) -> bool:
    try:
        attach(sock, program)
    except OSError:
        return False
    return True


def _choose(cases: Sequence[tuple[int, int]]) -> list[Instruction]:
    """Return the index that goes with the loaded value, or else go on."""
    program: list[Instruction] = []
    for value, index in cases:
        program += (_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, index)
    return program
