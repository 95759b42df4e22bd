"""A proxy that answers CONNECT, for loopback addresses."""

import contextlib
import select
import socket
import socketserver
import threading


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = list(iter(lambda: self.rfile.readline().strip().decode(), ""))
        self.server.heads.append(head)
        self.wfile.write(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\n\r\n" % self.server.status)
        if self.server.status != 200:
            return
        port = int(head[0].split()[1].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
            other = {far: self.connection, self.connection: far}
            while all(self._pass_on(sock, other[sock]) for sock in select.select(list(other), [], [])[0]):
                pass

    @staticmethod
    def _pass_on(source, target):
        data = source.recv(65536)
        target.sendall(data)
        return data


@contextlib.contextmanager
def tunnel(status=200):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.daemon_threads, proxy.status, proxy.heads = True, status, []
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
