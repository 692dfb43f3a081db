// A sum by key in an open-addressed hash table, and then lookups in it.
// The capacity is a power of two and above the number of distinct keys. Key 0 marks a free slot.
struct __align__(8) Slot {
    unsigned key, sum;
};

__device__ unsigned hash(unsigned key) {
    key = (key ^ key >> 16) * 0x85ebca6bu;
    key = (key ^ key >> 13) * 0xc2b2ae35u;
    return key ^ key >> 16;
}

extern "C" __global__ void accumulate(Slot *slots, unsigned capacity, const unsigned *__restrict__ keys,
                                      const unsigned *__restrict__ values, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        const unsigned key = keys[i];
        for (unsigned probe = hash(key);; probe++) {
            Slot *slot = &slots[probe & (capacity - 1)];
            // A relaxed load spares the compare-and-swap where the slot is taken.
            unsigned owner = *(volatile unsigned *)&slot->key;
            if (owner == 0) owner = atomicCAS(&slot->key, 0u, key);
            if (owner == 0 || owner == key) {
                atomicAdd(&slot->sum, values[i]);
                break;
            }
        }
    }
}

// A key that is absent has the sum 0.
extern "C" __global__ void look_up(const Slot *__restrict__ slots, unsigned capacity,
                                   const unsigned *__restrict__ keys, unsigned *__restrict__ sums, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        const unsigned key = keys[i];
        unsigned probe = hash(key);
        Slot slot;
        do slot = slots[probe++ & (capacity - 1)];
        while (slot.key != key && slot.key != 0);
        sums[i] = slot.sum;
    }
}
