"""The `package` command."""

from data_pipelines.vision import tfds
from jaxchild.commands import as_command, run_command

package = as_command(tfds.package, corpus="CORPUS", out="DIR")

if __name__ == "__main__":
    run_command(package)
