// Five crops of a 1080p picture go from one client to another in one process, forwarded or copied.

#include <cstring>

#include "absl/strings/str_cat.h"
#include "shm/os/clock.h"
#include "tensorbroker/image.h"
#include "tests/bench/servers.h"
#include "tests/bench/team.h"

namespace tensorbroker::bench {
namespace {

constexpr size_t kCrops = 5;
constexpr int64_t kCropSide = 224;
constexpr int64_t kPictureWidth = 1920;
constexpr int64_t kPictureHeight = 1080;
constexpr int64_t kChannels = 3;
constexpr size_t kPicturesInTurn = 10;

// The boxes move from one picture to the next, as detections do.
Rectangle BoxOf(size_t crop, uint8_t number) {
  return {.x = static_cast<double>(300 * crop + number),
          .y = static_cast<double>(100 * crop + number),
          .width = kCropSide,
          .height = kCropSide};
}

std::byte MarkOf(size_t crop, uint8_t number) { return static_cast<std::byte>(number + 1 + crop); }

// Publishes a picture in which the first byte of each box is marked.
void PublishMarked(Publisher& camera, uint8_t number) {
  Loan loan = Must(camera.Acquire());
  const absl::Span<std::byte> bytes = Must(loan.bytes());
  std::memset(bytes.data(), number, bytes.size());
  for (size_t crop = 0; crop < kCrops; ++crop) {
    const Rectangle box = BoxOf(crop, number);
    bytes[static_cast<size_t>((box.y * kPictureWidth + box.x) * kChannels)] = MarkOf(crop, number);
  }
  Must(camera.Publish(std::move(loan)));
}

void ForwardCrops(Publisher& output, const Frame& picture, uint8_t number) {
  std::vector<Frame> crops;
  crops.reserve(kCrops);
  for (size_t crop = 0; crop < kCrops; ++crop) {
    crops.push_back(Must(picture.Crop(BoxOf(crop, number))));
  }
  Must(output.Forward(crops));
}

void CopyCrops(Publisher& output, const Frame& picture, uint8_t number) {
  Loan loan = Must(output.Acquire());
  for (size_t crop = 0; crop < kCrops; ++crop) {
    const Tensor pixels = Must(Must(picture.Crop(BoxOf(crop, number))).tensor());
    Must(Must(loan.tensor(crop)).CopyFrom(pixels));
  }
  Must(output.Publish(std::move(loan), {.source = picture}));
}

void CheckCrops(const Frame& crops, uint8_t number) {
  for (size_t crop = 0; crop < kCrops; ++crop) {
    const TensorMapping pixels = Must(Must(crops.tensor(crop)).Map(MapMode::kRead));
    if (*pixels.data() != MarkOf(crop, number)) throw std::runtime_error("the wrong crop arrived");
  }
}

Side CropSide(const std::string& name, const Daemon& daemon, const LayoutSpec& layout,
              decltype(&CopyCrops) send) {
  const auto body = [=, &daemon](const Child::Report& report) {
    const Client source = daemon.Connect(), stage = daemon.Connect(), reader = daemon.Connect();
    const std::string pictures = absl::StrCat(name, "/pictures");
    const std::string crops = absl::StrCat(name, "/crops");
    Publisher camera =
        Must(source.CreateStream(pictures, {.layout = Rgb(kPictureWidth, kPictureHeight)}));
    Subscriber input = Must(stage.Subscribe(pictures));
    Publisher output = Must(stage.CreateStream(crops, {.layout = layout}));
    Subscriber results = Must(reader.Subscribe(crops));
    uint8_t number = 0;
    TakeTurns(report, [&] {
      Samples micros(kPicturesInTurn);
      for (double& sample : micros) {
        PublishMarked(camera, ++number);
        const int64_t start = NowNanos();
        send(output, Must(input.Receive(absl::Seconds(30))), number);
        CheckCrops(Must(results.Receive(absl::Seconds(30))), number);
        sample = static_cast<double>(NowNanos() - start) / 1000;
      }
      return micros;
    });
  };
  return SideInTurns(name, [body] { return std::vector<Child::Body>{body}; }, /*turns=*/INT32_MAX);
}

void MeasureCrops(Run& run) {
  const Daemon daemon;
  const TensorSpec crop = {.dtype = DType::kUint8, .shape = {kCropSide, kCropSide, kChannels}};
  run.Compare("five_crops_us", run.quick() ? 2 : 1000,
              {CropSide("forwarded", daemon, {}, ForwardCrops),
               CropSide("copied", daemon, {.tensors = std::vector(kCrops, crop)}, CopyCrops)});
  run.AtMost("five_crops_us", "forwarded", "copied", 1);
}

const Section kCropsSection("crops", MeasureCrops);

}  // namespace
}  // namespace tensorbroker::bench
