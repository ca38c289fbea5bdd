# For each tolerance on standard input, time the peer's fit, write its answer, and print the seconds. See r.py.
folder <- commandArgs(trailingOnly = TRUE)
suppressPackageStartupMessages(source(file.path(folder, "peer.R")))
classes <- readLines(file.path(folder, "classes.txt"))
data <- read.csv(file.path(folder, "table.csv"), colClasses = classes, check.names = FALSE)
requests <- file("stdin", "r")
while (length(line <- readLines(requests, n = 1))) {
  gc()
  start <- Sys.time()
  capture.output(answer <- fit(data, as.numeric(line)))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.numeric(unlist(answer)), file.path(folder, "answer"))
  cat(seconds, "\n")
  flush(stdout())
}
