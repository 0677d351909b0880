#include <algorithm>
#include <cstdio>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

int main() {
    std::vector<unsigned> expected(10000), got(expected.size());
    unsigned state = 1;
    for (auto& value : expected) value = state = state * 1664525 + 1013904223;
    thrust::device_vector<unsigned> values(expected);

    thrust::sort(values.begin(), values.end());
    std::sort(expected.begin(), expected.end());
    thrust::copy(values.begin(), values.end(), got.begin());
    printf("sort %s\n", got == expected ? "right" : "wrong");

    thrust::inclusive_scan(values.begin(), values.end(), values.begin());
    std::partial_sum(expected.begin(), expected.end(), expected.begin());
    thrust::copy(values.begin(), values.end(), got.begin());
    printf("scan %s\n", got == expected ? "right" : "wrong");
}
