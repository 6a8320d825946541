"""Remote control of the stock mqadmin."""

from support.driver import Driver
from support.libraries import MQADMIN
from support.messages import Arrival, Fields
from support.stage import Stage


class Admin(Driver):
    def __init__(self, stage: Stage) -> None:
        home = stage.new_home()
        self._settings = home / "conf" / "tools.yml"
        super().__init__([*MQADMIN.command(home, f"-Drocketmq.home.dir={home}"), stage.address], home / "output.log")
        stage.cleanup.callback(self.kill)

    def on_event(self, event: str, arrival: Arrival) -> None:
        """It has none."""

    def log_in(self, login: Fields) -> None:
        """It reads the file for each command."""
        self._settings.parent.mkdir(exist_ok=True)
        self._settings.write_text(f'accessKey: "{login["user"]}"\nsecretKey: "{login["secret"]}"\n')

    def run(self, arguments: str) -> str:
        return self.call("mqadmin", arguments=arguments).get("printed", "")

    def rows(self, arguments: str) -> list[list[str]]:
        """The words of each line that it prints, without the headings."""
        return [line.split() for line in self.run(arguments).splitlines() if line.strip() and line[0] != "#"]
