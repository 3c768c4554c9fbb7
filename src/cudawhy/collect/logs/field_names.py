"""What log services and JSON loggers call the fields of a record, in lower case and best first."""

LOG_MESSAGE_KEYS = ("message", "textpayload", "log", "msg", "_raw")
MESSAGE_KEYS = (*LOG_MESSAGE_KEYS, "logmessage", "line", "content", "body", "text")  # a data set may have these too
TIME_KEYS = ("timestamp", "tsns", "_time", "time", "timegenerated", "date", "datetime", "ts", "asctime")
HOST_KEYS = ("host", "hostname", "_hostname", "node", "node_name", "nodename", "source_hostname")
LEVEL_KEYS = ("level", "levelname", "severity")
RANK_KEYS = ("rank", "global_rank")
