"""A reverse proxy that serves replicas in turn, below a path."""

from tests.components.processes import Server, free_port

_CONFIGURATION = """
daemon off;
master_process off;
error_log stderr notice;
pid {folder}/pid;
events {{}}
http {{
    access_log off;
    {temporary}
    upstream replicas {{ {servers} }}
    server {{
        listen 127.0.0.1:{port};
        location {path} {{ proxy_pass http://replicas/; proxy_buffering off; }}
        location / {{ return 404; }}
    }}
}}
"""


class Proxy:
    def __init__(self, program, folder, path, addresses):
        port, file = free_port(), folder / "nginx.conf"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        file.write_text(
            _CONFIGURATION.format(
                folder=folder,
                temporary=" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds),
                servers=" ".join(f"server {address};" for address in addresses),
                port=port,
                path=path,
            )
        )
        self.url = f"http://127.0.0.1:{port}{path}"
        self._server = Server([program, "-e", "stderr", "-c", file], folder / "nginx.log", "getrlimit")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop()
