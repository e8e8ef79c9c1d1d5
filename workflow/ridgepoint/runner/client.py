"""Hands a rule's command to the job server: `python -I -S client.py ADDRESS VERB ...`.

It starts in milliseconds, because it imports only the standard library. Where no server listens,
as under `--no-hooks`, it becomes the job itself.
"""

import marshal
import os
import socket
import struct
import sys

LONGEST_REQUEST = 1 << 16
SERVERS = ("stations", "compilers", "outputs")


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def is_ours(connection: socket.socket) -> bool:
    """Whether this account is at the other end. An abstract address has no permissions."""
    credentials = struct.Struct("iII")
    said = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return bool(credentials.unpack(said)[1] == os.geteuid())


def main(address: str, arguments: list[str]) -> int:
    server = new_socket()
    if server.connect_ex(f"\0{address}") or not is_ours(server):
        os.execv(sys.executable, [sys.executable, "-m", "ridgepoint.runner.job", *arguments])
    socket.send_fds(server, [marshal.dumps(arguments)], [1, 2])
    try:
        status = server.recv(1)
    except KeyboardInterrupt:
        return 130
    if not status:
        print("The job's process died. Was it killed, or out of memory?", file=sys.stderr)
    return status[0] if status else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
