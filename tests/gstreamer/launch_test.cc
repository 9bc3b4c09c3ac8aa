// Real gst-launch-1.0 pipelines, a process each.

#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr char kLiveBall[] =
    "videotestsrc is-live=true pattern=ball ! video/x-raw,format=I420,width=64,height=48 ! "
    "tensorbrokersink stream=video allow-copy=false";

class GStreamerLaunch : public GStreamerTest {
 protected:
  static Process Launch(const std::string& pipeline) {
    return Process(absl::StrSplit("gst-launch-1.0 " + pipeline, ' '), {.merge_stderr = true});
  }

  static std::string Finish(Process process, bool succeeds = true) {
    const std::string output = process.ReadAll();
    EXPECT_EQ(process.Wait() == 0, succeeds) << output;
    return output;
  }

  static std::string AwaitLine(Process& process, const std::string& text) {
    for (const absl::Time end = absl::Now() + kPatience;;) {
      std::string line = process.ReadLine();
      if (absl::StrContains(line, text)) return line;
      if (absl::Now() > end) throw std::runtime_error(absl::StrCat("no ", text, ", but: ", line));
    }
  }

  std::string FileSink(const std::string& name) const {
    return " ! filesink buffer-mode=unbuffered location=" + daemon_.Scratch(name);
  }

  std::string Saved(const std::string& name) const {
    std::ifstream file(daemon_.Scratch(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  // What `pipeline` gives with no broker in it.
  std::string Direct(const std::string& pipeline) const {
    Finish(Launch(pipeline + FileSink("direct")));
    return Saved("direct");
  }

  static constexpr char kLosslessSink[] =
      " ! tensorbrokersink stream=video allow-copy=false allow-lossless=true "
      "wait-for-subscribers=1";
  static constexpr char kLosslessSource[] =
      "tensorbrokersrc stream=video allow-copy=false delivery=lossless";
};

TEST_F(GStreamerLaunch, EveryFrameCrossesWithNoCopyThroughAChangeOfResolution) {
  const auto clip = [](const char* size) {
    return absl::StrCat("videotestsrc num-buffers=40 pattern=ball ! video/x-raw,format=NV12,",
                        size);
  };
  const std::string small = clip("width=64,height=48");
  const std::string large = clip("width=320,height=240");
  Process source = Launch(kLosslessSource + FileSink("got"));
  Finish(Launch(absl::StrCat("concat name=c ! videoconvert ! video/x-raw,format=RGBA ! queue",
                             kLosslessSink, " sync=false ", small, " ! c. ", large, " ! c.")));
  Finish(std::move(source));
  const std::string convert = " ! videoconvert ! video/x-raw,format=RGBA";
  EXPECT_EQ(Saved("got").size(), 40 * 4 * (64 * 48 + 320 * 240));
  EXPECT_TRUE(Saved("got") == Direct(small + convert) + Direct(large + convert));
}

TEST_F(GStreamerLaunch, ADecoderWritesInPlace) {
  const std::string decode =
      "videotestsrc num-buffers=10 ! video/x-raw,format=I420,width=64,height=48 ! jpegenc ! "
      "jpegdec";
  Process source = Launch(kLosslessSource + FileSink("got"));
  Finish(Launch(decode + kLosslessSink));
  Finish(std::move(source));
  EXPECT_TRUE(Saved("got") == Direct(decode));
}

TEST_F(GStreamerLaunch, EncodersAudioAndAFileCrossUnchanged) {
  const std::string video = "videotestsrc num-buffers=20 pattern=ball ! video/x-raw,format=I420 ! ";
  for (const std::string& producer :
       {video + "openh264enc", video + "jpegenc", std::string("audiotestsrc num-buffers=20"),
        "filesrc location=" + ProgramPath("tbctl")}) {
    Process source = Launch("tensorbrokersrc stream=video delivery=lossless" + FileSink("got"));
    const std::string said = Finish(Launch(
        producer +
        " ! tensorbrokersink stream=video sync=false allow-lossless=true wait-for-subscribers=1"));
    EXPECT_THAT(said + Finish(std::move(source)), testing::Not(HasSubstr("WARNING")));
    EXPECT_TRUE(Saved("got") == Direct(producer)) << producer;
    ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 0; }));
  }
}

TEST_F(GStreamerLaunch, WestonShowsThePicture) {
  const std::string home = daemon_.Scratch("weston");
  std::filesystem::create_directory(home);
  std::filesystem::permissions(home, std::filesystem::perms::owner_all);
  for (const char* variable : {"XDG_RUNTIME_DIR", "XDG_PICTURES_DIR"})
    setenv(variable, home.c_str(), 1);
  setenv("WAYLAND_DISPLAY", "display", 1);
  const Process weston({"weston", "--backend=headless-backend.so", "--use-pixman",
                        "--shell=fullscreen-shell.so", "--socket=display", "--no-config", "--debug",
                        "--log=/dev/null", "--width=64", "--height=64"});
  ASSERT_TRUE(Eventually([&] { return std::filesystem::exists(home + "/display"); }));
  const Process sink = Launch(
      "videotestsrc is-live=true pattern=solid-color foreground-color=0xff123456 ! "
      "video/x-raw,format=BGRx,width=64,height=64 ! tensorbrokersink stream=video");
  const Process viewer = Launch("tensorbrokersrc stream=video ! tee ! waylandsink");
  const auto middle_of_screen = [&] {
    Process({"weston-screenshooter"}).Wait();
    std::string screen;
    for (const auto& file : std::filesystem::directory_iterator(home)) {
      if (file.path().extension() != ".png") continue;
      screen = Direct("filesrc location=" + file.path().string() +
                      " ! pngdec ! videoconvert ! video/x-raw,format=RGB");
      std::filesystem::remove(file);
    }
    return screen.empty() ? "" : screen.substr(size_t{3} * (64 * 32 + 32), 3);
  };
  EXPECT_TRUE(Eventually([&] { return middle_of_screen() == "\x12\x34\x56"; }));
}

TEST_F(GStreamerLaunch, AStreamLeavesByRtp) {
  const std::string clip =
      "videotestsrc num-buffers=10 pattern=ball ! video/x-raw,format=RGB,width=64,height=48";
  Process receiver = Launch(
      "-v udpsrc address=127.0.0.2 port=0 buffer-size=1000000 caps=application/x-rtp,media=video,"
      "clock-rate=90000,encoding-name=RAW,sampling=RGB,depth=(string)8,width=(string)64,"
      "height=(string)48 ! rtpvrawdepay" +
      FileSink("got"));
  const std::string line = AwaitLine(receiver, "port = ");
  Process sender = Launch(absl::StrCat(
      kLosslessSource,
      " ! rtpvrawpay ! udpsink host=127.0.0.2 port=", line.substr(line.rfind(' ') + 1)));
  Finish(Launch(clip + kLosslessSink));
  Finish(std::move(sender));
  const std::string expected = Direct(clip);
  EXPECT_EQ(expected.size(), 10 * 64 * 48 * 3);
  EXPECT_TRUE(Eventually([&] { return Saved("got") == expected; }));
}

TEST_F(GStreamerLaunch, EitherSideAndTheDaemonCanRestart) {
  const std::string watch = "-v tensorbrokersrc stream=video ! fakesink silent=false sync=true";
  Process sink = Launch(kLiveBall);
  Process source = Launch(watch);
  AwaitLine(source, "chain");
  source.Kill();
  source = Launch(watch);
  AwaitLine(source, "chain");

  sink.Kill();
  const uint64_t first_sinks_frames = Must(Connect().Subscribe("video")).window().newest;
  sink = Launch(kLiveBall);
  for (uint64_t frame = 0; frame <= first_sinks_frames; ++frame) AwaitLine(source, "chain");

  daemon_.Kill();
  daemon_.Start();
  EXPECT_OK(Must(Connect().Subscribe("video")).Receive(kPatience));
  sink.Kill();  // The source has its seat again, so it follows the next publisher.
  sink = Launch(
      "videotestsrc is-live=true ! video/x-raw,format=GRAY8,width=52,height=8 ! "
      "tensorbrokersink stream=video");
  AwaitLine(source, "width=(int)52");
  AwaitLine(sink, "New clock");
  EXPECT_EQ(source.Kill(SIGINT), 0);
  EXPECT_EQ(sink.Kill(SIGINT), 0);
}

TEST_F(GStreamerLaunch, AClipKeepsItsPaceAfterAWaitForSubscribers) {
  Process sink = Launch(
      "videotestsrc num-buffers=6 ! video/x-raw,format=GRAY8,width=8,height=8,framerate=10/1 ! "
      "tensorbrokersink stream=video wait-for-subscribers=1");
  AwaitLine(sink, "New clock");
  absl::SleepFor(absl::Seconds(1));  // The whole clip falls due.
  const Client client = Connect();
  const absl::Time joined = absl::Now();
  Subscriber subscriber = Must(client.Subscribe("video"));
  for (int i = 0; i < 6; ++i) EXPECT_OK(subscriber.Receive(kPatience));
  EXPECT_GE(absl::Now() - joined, absl::Milliseconds(490));
  Finish(std::move(sink));
}

TEST_F(GStreamerLaunch, ASourceCanWaitForThePublisherAfterTheEnd) {
  Process source =
      Launch(absl::StrCat(kLosslessSource, " forward-eos=false num-buffers=6", FileSink("got")));
  const std::string clip = "videotestsrc num-buffers=3 ! video/x-raw,format=GRAY8,width=8,height=8";
  for (int run = 0; run < 2; ++run) Finish(Launch(clip + kLosslessSink));
  Finish(std::move(source));
  EXPECT_EQ(Saved("got").size(), 6 * 64);
}

TEST_F(GStreamerLaunch, CtrlCEndsAWaitWithTheDaemonAliveOrGone) {
  Process no_stream = Launch("tensorbrokersrc stream=other ! fakesink");
  AwaitLine(no_stream, "New clock");
  const Publisher quiet = Must(Connect().CreateStream("quiet", {.layout = Gray8(8, 8)}));
  Process no_frame = Launch("tensorbrokersrc stream=quiet ! fakesink");
  AwaitLine(no_frame, "New clock");
  Process no_subscriber = Launch(absl::StrCat(kLiveBall, " wait-for-subscribers=1"));
  AwaitLine(no_subscriber, "New clock");
  ASSERT_TRUE(Eventually([&] { return quiet.subscriber_count() == 1; }));
  EXPECT_EQ(no_stream.Kill(SIGINT), 0);
  EXPECT_EQ(no_subscriber.Kill(SIGINT), 0);
  daemon_.Kill();
  EXPECT_EQ(no_frame.Kill(SIGINT), 0);
  daemon_.Start();
}

TEST_F(GStreamerLaunch, MistakesAreExplained) {
  const auto error = [](const std::string& pipeline) { return Finish(Launch(pipeline), false); };
  EXPECT_THAT(error("videotestsrc ! tensorbrokersink"), HasSubstr("set stream=NAME"));
  EXPECT_THAT(error("videotestsrc ! tensorbrokersink stream=a slots=4"), HasSubstr("slots"));
  const std::string nowhere = daemon_.Scratch("nowhere");
  EXPECT_THAT(
      error("tensorbrokersrc stream=a daemon-timeout=50 runtime-dir=" + nowhere + " ! fakesink"),
      HasSubstr(nowhere));
  const Process sink = Launch(kLiveBall);
  EXPECT_THAT(error("tensorbrokersrc stream=video ! video/x-raw,format=RGB ! fakesink"),
              HasSubstr("downstream refuses video/x-raw, format=(string)I420"));
}

}  // namespace
}  // namespace tensorbroker::test
