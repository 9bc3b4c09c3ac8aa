// tbctl's command line. Exit status: 0 done, 1 failed, 2 a mistake in the arguments.

#include <CLI/CLI.hpp>
#include <charconv>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/charconv.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "shm/text.h"
#include "tensorbroker/version.h"

namespace tensorbroker::cli {
namespace {

constexpr double kMaxSeconds = 365 * 24 * 3600;

template <typename Set>
CLI::Option* AddParsed(CLI::App& app, const std::string& flag, const Set& set,
                       const std::string& help) {
  return app.add_option(flag)->description(help)->type_size(1)->expected(1)->each(set);
}

template <typename T>
auto FromChars(const std::string& text, T& value) {
  const char* const end = text.data() + text.size();
  if constexpr (std::is_floating_point_v<T>) {
    return absl::from_chars(text.data(), end, value);  // GCC 10's has only integers.
  } else {
    return std::from_chars(text.data(), end, value);
  }
}

// CLI11's own conversions would take "010" as octal, and "nan" as within any range.
template <typename T>
T ParseNumber(const std::string& text, T least, T most) {
  T value = 0;
  const auto [end, error] = FromChars(text, value);
  const bool in_range = value >= least && value <= most;
  if (error == std::errc() && end == text.data() + text.size() && in_range) return value;
  throw CLI::ValidationError(absl::StrCat(text, " is not a number from ", least, " to ", most));
}

template <typename T>
CLI::Option* AddNumber(CLI::App& app, const std::string& flag, T& value,
                       std::type_identity_t<T> least, std::type_identity_t<T> most,
                       const std::string& help) {
  const auto set = [=, &value](const std::string& text) { value = ParseNumber(text, least, most); };
  CLI::Option* option = AddParsed(app, flag, set, help)->type_name("N");
  return value > 0 && value <= most ? option->default_str(absl::StrCat(value)) : option;
}

void AddSeconds(CLI::App& app, const std::string& flag, absl::Duration& value,
                const std::string& help) {
  const auto set = [&value](const std::string& text) {
    value = absl::Seconds(ParseNumber(text, 0.0, kMaxSeconds));
  };
  CLI::Option* option = AddParsed(app, flag, set, help)->type_name("SECONDS");
  if (value != absl::InfiniteDuration()) {
    option->default_str(absl::StrCat(absl::ToDoubleSeconds(value)));
  }
}

template <typename T>
void AddChoice(CLI::App& app, const std::string& flag, T& value,
               const std::map<std::string, T>& choices, const std::string& help) {
  const auto set = [choices, &value](const std::string& text) {
    if (choices.contains(text)) value = choices.at(text);
  };
  AddParsed(app, flag, set, help)->type_name("WORD")->check(CLI::IsMember(choices));
}

void AddFormat(CLI::App& app, TensorFile& file, const std::string& flag = "--format") {
  AddChoice(app, flag, file.format,
            {{"npy", FileFormat::kNpy},
             {"png", FileFormat::kPng},
             {"jpg", FileFormat::kJpeg},
             {"raw", FileFormat::kRaw}},
            "The file's format, if its ending does not say");
}

void AddFile(CLI::App& app, TensorFile& file) {
  app.add_option("FILE", file.path, ".npy, .png or .jpg; any other is raw bytes; - is a pipe")
      ->required();
  AddFormat(app, file);
}

void AddTensorChoice(CLI::App& app, std::string& tensor) {
  app.add_option("--tensor", tensor, "One tensor of a set, by name or position")->type_name("NAME");
}

void AddPermissions(CLI::App& app, PermissionFlags& flags) {
  const auto add = [&app](const char* flag, std::vector<std::string>& list, const char* help) {
    app.add_option(flag, list, help)->delimiter(',')->allow_extra_args(false)->type_name("WHO");
  };
  add("--readers", flags.readers, "Who else may read: USER,@GROUP,...");
  add("--writers", flags.writers, "Who else may also write, rebind or publish");
}

void AddMemory(CLI::App& app, std::vector<std::string>& kinds) {
  // No delimiter: a heap's name may have a comma.
  app.add_option("--memory", kinds,
                 "shm, udmabuf, heap:NAME, vulkan or cuda; repeat it for fallbacks")
      ->allow_extra_args(false)
      ->type_name("KIND");
}

void AddName(CLI::App& app, std::string& name) {
  app.add_option("NAME", name, "Such as model/weights")->required();
}

void AddOpen(CLI::App& app, NameFlags& flags) {
  AddName(app, flags.name);
  AddSeconds(app, "--wait", flags.open.wait, "How long to wait for the name");
  AddNumber(app, "--newer-than", flags.open.newer_than, 0, INT64_MAX,
            "Take only a later generation than this");
}

void DeclarePut(CLI::App& app, PutFlags& flags) {
  AddName(app, flags.name);
  AddFile(app, flags.file);
  AddMemory(app, flags.allocate.memory);
  AddPermissions(app, flags.permissions);
}

void DeclareLoad(CLI::App& app, LoadFlags& flags) {
  AddName(app, flags.name);
  app.add_option("FILE", flags.path,
                 ".safetensors, its .index.json or folder, or .npz; - is a pipe")
      ->required();
  AddMemory(app, flags.allocate.memory);
  AddPermissions(app, flags.permissions);
}

void DeclareSave(CLI::App& app, SaveFlags& flags) {
  AddOpen(app, flags);
  app.add_option("FILE", flags.target.path,
                 ".safetensors, .safetensors.index.json for shards, or .npz; - is a pipe")
      ->required();
  AddChoice(app, "--format", flags.target.format,
            {{"safetensors", ModelFormat::kSafetensors}, {"npz", ModelFormat::kNpz}},
            "The file's format, if its ending does not say");
  AddNumber(app, "--shard-mib", flags.target.shard_mib, 1, 1 << 20, "The most MiB in one shard");
}

void AddLook(CLI::App& app, LookFlags& flags) {
  AddOpen(app, flags);
  AddTensorChoice(app, flags.tensor);
  app.add_flag("--stream", flags.stream, "NAME is a stream: take its newest frame")
      ->excludes("--newer-than");
  AddNumber(app, "--part", flags.part, 0, kMaxParts - 1, "One part of a frame that has several");
}

void DeclareGet(CLI::App& app, GetFlags& flags) {
  AddLook(app, flags);
  AddFile(app, flags.file);
}

void AddValues(CLI::App& app, ValueFlags& flags) {
  app.add_flag("--all", flags.all, "Print every value of a large tensor");
  AddNumber(app, "--precision", flags.precision, 1, 17, "Significant digits");
}

void DeclareShow(CLI::App& app, ShowFlags& flags) {
  AddLook(app, flags);
  AddValues(app, flags.values);
}

void DeclareRemove(CLI::App& app, NameFlags& flags) { AddName(app, flags.name); }

void DeclarePub(CLI::App& app, PubFlags& flags) {
  app.add_option("STREAM", flags.stream, "Such as camera")->required();
  AddFile(app, flags.file);
  const auto set_fps = [&flags](const std::string& text) {
    flags.fps = ParseNumber(text, 0.0, 1e9) == 0 ? 0 : ParseNumber(text, 1e-3, 1e9);
  };
  AddParsed(app, "--fps", set_fps, "Frames a second; 0 is as fast as it can")
      ->type_name("N")
      ->default_str(absl::StrCat(flags.fps));
  AddNumber(app, "--count", flags.count, 0, INT64_MAX, "End the stream after this many frames");
  AddNumber(app, "--subscribers", flags.subscribers, 0, 1024, "Wait for this many before starting");
  AddNumber(app, "--depth", flags.options.depth, 1, 65535,
            "Frames that subscribers can still take");
  AddNumber(app, "--loans", flags.options.loans, 1, 1024, "Frames that can be written at once");
  AddNumber(app, "--slots", flags.options.slots, 0, 1024, "0 sizes the pool by its subscribers");
  app.add_flag("--allow-lossless", flags.options.allow_lossless,
               "Let subscribers stall the stream");
  AddSeconds(app, "--stall-timeout", flags.stall_timeout, "Fail after a stall this long");
  AddSeconds(app, "--wait", flags.options.wait, "How long to wait for another publisher to go");
  AddMemory(app, flags.options.memory);
  AddPermissions(app, flags.permissions);
}

void DeclareSub(CLI::App& app, SubFlags& flags) {
  app.add_option("STREAM", flags.stream, "Such as camera")->required();
  AddNumber(app, "--count", flags.count, 0, INT64_MAX,
            "Wait for this many frames, not for the end");
  app.add_option("--out", flags.out.path, "Save the last frame here")->type_name("FILE");
  AddFormat(app, flags.out);
  AddTensorChoice(app, flags.tensor);
  AddChoice(app, "--delivery", flags.options.delivery,
            {{"queue", Delivery::kQueue},
             {"latest", Delivery::kLatest},
             {"lossless", Delivery::kLossless}},
            "In order with drops (queue, the default), the newest, or all");
  AddNumber(app, "--max-held", flags.options.max_held, 1, 256,
            "Frames that it can hold; by default, as many as it needs");
  AddNumber(app, "--backlog", flags.options.backlog, 1, 1000,
            "Frames that can wait for it; by default, the stream's depth");
  AddNumber(app, "--history", flags.options.history, 0, 65535, "Earlier frames to start with");
  AddSeconds(app, "--idle-timeout", flags.idle_timeout, "Fail if no frame comes for this long");
}

void DeclareCall(CLI::App& app, CallFlags& flags) {
  app.add_option("SERVICE", flags.service, "Such as detector")->required();
  AddFile(app, flags.file);
  app.add_option("--user-data", flags.user_data, "Send this with the request")->type_name("TEXT");
  AddSeconds(app, "--wait", flags.wait, "How long to wait for the service to have a worker");
  AddNumber(app, "--retries", flags.retries, 0, 1000,
            "How often to send it again if a worker dies with it");
  AddMemory(app, flags.caller.memory);
  app.add_option("--out", flags.out.path,
                 "Save the reply here, and do not print its values; - is a pipe")
      ->type_name("FILE");
  AddFormat(app, flags.out, "--out-format");
  AddTensorChoice(app, flags.tensor);
  AddValues(app, flags.values);
}

void DeclareLs(CLI::App& app, LsFlags& flags) {
  app.add_flag("--names", flags.names, "List names instead");
}

void DeclareTop(CLI::App& app, TopFlags& flags) {
  AddSeconds(app, "--interval", flags.interval, "Between two views; at least 0.1");
  AddNumber(app, "--count", flags.count, 1, INT64_MAX, "Stop after this many views");
}

void DeclareMetrics(CLI::App& app, MetricsFlags& flags) {
  AddParsed(
      app, "--listen", [&flags](const std::string& text) { flags.listen = text; },
      "Serve them over HTTP; a port alone is on loopback")
      ->type_name("[ADDRESS:]PORT");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tbctl " + std::string(Version()));
    app_.require_subcommand(0, 1);
    AddCommonFlags(app_);
    Add("put", "Share a file's tensor under a name", Put, DeclarePut);
    Add("get", "Save a name's tensor, or a stream's newest frame", Get, DeclareGet);
    Add("load", "Share a model's file as a set of named tensors", Load, DeclareLoad);
    Add("save", "Save a set as a model's file", Save, DeclareSave);
    Add("show", "Print a name's segments, tensors and values", Show, DeclareShow);
    Add("rm", "Unbind a name; its holders keep what they have", Remove, DeclareRemove);
    Add("hold", "Hold a name's buffer until ended", Hold, AddOpen);
    Add("pub", "Publish a file's tensor again and again", Pub, DeclarePub);
    Add("sub", "Print a line for each frame of a stream", Sub, DeclareSub);
    Add("call", "Send a file's tensor to a service, and print or save the reply", Call,
        DeclareCall);
    AddPython("record", "Record streams and names in an MCAP file");
    AddPython("replay", "Publish a recording again");
    AddPython("bridge", "Share streams and names with other boards, over Zenoh");
    Add("ls", "List buffers, with their refcounts and holders", Ls, DeclareLs);
    Add("streams", "List streams, their subscribers and the frames that they hold", Streams);
    Add("services", "List services, their workers and their calls", Services);
    Add("clients", "List connected processes", Clients);
    Add("stats", "Print totals and budgets", Stats);
    Add("top", "Show totals, streams, services and clients, live", Top, DeclareTop);
    Add("metrics", "Print or serve metrics for Prometheus", Metrics, DeclareMetrics);
    Add("doctor", "Say what this board supports, and how to fix what it does not", Doctor);
    app_.footer(
        "Examples:\n"
        "  tbctl put cat cat.png && tbctl get cat cat.npy\n"
        "  tbctl load gpt2 model.safetensors\n"
        "  tbctl pub camera cat.png --fps 30 &\n"
        "  tbctl sub camera --count 10 --out last.png\n"
        "  tbctl call detector cat.png --out boxes.npy\n"
        "Each command has its own --help.");
  }

  int Run(int argc, char** argv) {
    arguments_.assign(argv + 1, argv + argc);
    try {
      app_.parse(argc, argv);
    } catch (const ForPython& command) {
      chosen_ = [this, name = command.name] { return HandToPython(name, arguments_); };
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      Notice(Escape(error.what()) + "; see --help");
      return 2;
    }
    if (!chosen_) {
      std::cerr << app_.help();
      return 2;
    }
    absl::Status status = chosen_();
    if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
    if (!status.ok()) Notice(status.ToString());
    return status.ok() ? 0 : 1;
  }

 private:
  // Ends the parsing at a command's name, since Python reads all the arguments itself.
  struct ForPython {
    std::string name;
  };

  void AddPython(const std::string& name, const std::string& summary) {
    app_.add_subcommand(name, summary)->preparse_callback([name](size_t /*left*/) {
      throw ForPython{name};
    });
  }

  // Each command has them too, so that they may come on either side of it.
  void AddCommonFlags(CLI::App& app) {
    app.add_option("--runtime-dir", context_.runtime_dir,
                   "The daemon's; else $TENSORBROKER_DIR, else /run/tensorbroker")
        ->type_name("DIR");
    app.add_flag("--json", context_.json, "Print JSON");
    AddSeconds(app, "--timeout", context_.timeout,
               "How long to wait for the daemon, or for a reply");
  }

  template <typename Flags>
  void Add(const std::string& name, const std::string& summary,
           absl::Status (*run)(const Context&, const Flags&),
           void (*declare)(CLI::App&, Flags&) = nullptr) {
    const auto flags = std::make_shared<Flags>();
    CLI::App& command = *app_.add_subcommand(name, summary);
    if (declare != nullptr) declare(command, *flags);
    AddCommonFlags(command);
    command.callback([=, this] { chosen_ = [=, this] { return run(context_, *flags); }; });
  }

  CLI::App app_{"Puts, gets, streams and lists the tensors of a tensorbrokerd.", "tbctl"};
  std::vector<std::string> arguments_;
  Context context_;
  std::function<absl::Status()> chosen_;
};

}  // namespace
}  // namespace tensorbroker::cli

int main(int argc, char** argv) {
  try {
    return tensorbroker::cli::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {  // Out of memory, or no working directory.
    tensorbroker::cli::Notice(error.what());
    return 1;
  }
}
