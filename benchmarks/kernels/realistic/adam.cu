// One step of Adam over many tensors in one launch. Each block looks up its tensor and chunk, and
// loads that tensor's pointers from a table in device memory.
constexpr int CHUNK = 4096, THREADS = 256;

struct Tensor {
    float *weights;
    const float *gradients;
    float *means, *variances;
    long long length;
};

struct Work {
    int tensor, chunk;
};

extern "C" __global__ void __launch_bounds__(THREADS)
adam(const Tensor *__restrict__ tensors, const Work *__restrict__ work, float rate, float beta1, float beta2,
     float epsilon) {
    const Work mine = work[blockIdx.x];
    const Tensor tensor = tensors[mine.tensor];
    const long long start = (long long)mine.chunk * CHUNK;
    const int length = min((long long)CHUNK, tensor.length - start);
    float *weights = tensor.weights + start, *means = tensor.means + start, *variances = tensor.variances + start;
    const float *gradients = tensor.gradients + start;

    auto update = [=](float &weight, float gradient, float &mean, float &variance) {
        mean = beta1 * mean + (1.0f - beta1) * gradient;
        variance = beta2 * variance + (1.0f - beta2) * gradient * gradient;
        weight -= rate * mean / (sqrtf(variance) + epsilon);
    };
    for (int i = threadIdx.x; i < length / 4; i += THREADS) {
        float4 w = ((float4 *)weights)[i], m = ((float4 *)means)[i], v = ((float4 *)variances)[i];
        const float4 g = ((const float4 *)gradients)[i];
        update(w.x, g.x, m.x, v.x);
        update(w.y, g.y, m.y, v.y);
        update(w.z, g.z, m.z, v.z);
        update(w.w, g.w, m.w, v.w);
        ((float4 *)weights)[i] = w;
        ((float4 *)means)[i] = m;
        ((float4 *)variances)[i] = v;
    }
    const int tail = length / 4 * 4 + threadIdx.x;
    if (tail < length) update(weights[tail], gradients[tail], means[tail], variances[tail]);
}
