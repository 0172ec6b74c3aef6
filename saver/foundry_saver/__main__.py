from .tools.cli import app

app(prog_name="foundry-saver")
